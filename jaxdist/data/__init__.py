"""The host's way in: tables, checks, bins and scaling."""
