"""A module for each page. Each fetches, works out what its template shows, and renders."""
