"""Finding, reading and writing files of labelled arrays."""
