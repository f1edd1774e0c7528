"""The builder that translators write with, and the values that it makes."""
