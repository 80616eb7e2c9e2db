"""Read, measure and rewrite requests and responses. Only `formats/` knows the providers' layouts."""
