"""Rows spread over several devices and processes. With one of each, everything here is the identity."""
