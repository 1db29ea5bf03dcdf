"""The SDK for skill authors."""
