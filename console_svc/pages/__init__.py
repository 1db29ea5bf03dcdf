"""The page handlers, with one module for each section of the console."""
