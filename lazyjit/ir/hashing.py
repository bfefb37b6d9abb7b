"""The hash that names kernels and guards the disk cache."""

try:  # `hashlib` has this very function, but also loads OpenSSL, which takes 3 ms
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

__all__ = ["blake2b"]
