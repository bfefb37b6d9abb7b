"""What a lazy array is: a layout on a storage."""
