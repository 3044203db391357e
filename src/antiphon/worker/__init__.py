"""Where models run: the lanes, in this process or in one of their own."""
