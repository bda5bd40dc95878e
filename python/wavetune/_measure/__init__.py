"""What Python needs to have anything measured by the core: the interface, and its supervision."""
