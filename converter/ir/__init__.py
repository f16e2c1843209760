"""The primitives that operators lower to, and the functions that build them."""
