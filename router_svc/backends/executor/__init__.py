"""The backend for skills whose code runs in executors."""
