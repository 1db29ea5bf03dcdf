"""Routes a sentence to a skill call, a clarifying question or no match."""
