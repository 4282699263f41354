"""The fast path over the C++ engine, for our classes and for stock ones. It takes over the common calls."""
