"""Compile Python loops over elements and rows. Only `sites` is imported before a loop is hot.

A compiled loop gives the very bits, errors and warnings of the plain one. So no result depends on
whether, or from which turn, a loop is compiled.
"""
