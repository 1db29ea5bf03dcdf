from skillway import skill


@skill("greet", version="1.0.0", effect="read", examples=["say hello", "打个招呼"])
async def greet(name: str = "world") -> dict[str, str]:
    """Greet someone by name."""
    return {"greeting": f"Hello, {name}"}
