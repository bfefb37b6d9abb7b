"""From a loop's syntax tree to a flow. Each module's class extends that of the one before.

They are `step_writer`, `expressions`, `statements` and `inlining`.
"""
