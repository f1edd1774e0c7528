"""MXNet's graphs as plain data, and facts about their ops."""
