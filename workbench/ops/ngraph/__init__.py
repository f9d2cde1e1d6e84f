"""The ops and builders that exist for nGraph's files and API."""
