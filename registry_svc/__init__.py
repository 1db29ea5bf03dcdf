"""The registry: validates and stores published skills, and streams them to routers."""
