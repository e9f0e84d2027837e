"""One module for each command: read these first. A stage imports libraries, never another stage."""
