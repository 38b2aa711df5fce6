"""Durability for agent frameworks, and hooks for Django and Sentry. Nothing else in Runner imports them."""
