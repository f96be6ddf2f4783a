"""The operations that read and change what Redis holds. A link from rtq._connections runs them."""
