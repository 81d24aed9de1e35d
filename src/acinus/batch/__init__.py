"""The per-slide job protocol, its runners, the result cache and provenance."""
