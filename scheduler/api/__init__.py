"""HTTP. Each wire format has a module or a folder, which only translates to and from jobs."""
