"""One module for each part of the viewer. A page is a function from a query to what its template shows."""
