"""Put pairs of items to a language model or to a function, and keep the answers."""
