"""Runs operations in the user's Python libraries, on behalf of fpaudit."""
