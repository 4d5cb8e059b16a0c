def explode() -> None:
    raise ValueError("a secret boom")
