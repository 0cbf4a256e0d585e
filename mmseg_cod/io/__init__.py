"""Reading and writing files. No module in this package imports torch."""
