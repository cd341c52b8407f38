"""A packed ensemble of MLPs with numeric embeddings."""
