"""The stages of a call, and the value that each stage returns."""
