"""The router's operations, which take and return typed values and know no transport."""
