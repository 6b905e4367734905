"""The messages of the gRPC API."""
