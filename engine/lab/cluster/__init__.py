"""Work on a Dask cluster whose workers share no disk with the caller. Only the caller stores runs."""
