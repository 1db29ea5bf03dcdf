"""The router: chooses a skill and calls it. It keeps nothing that it cannot rebuild."""
