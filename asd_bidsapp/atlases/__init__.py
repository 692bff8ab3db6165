"""The atlas registry, label tables, and projection matrices from voxels to regions."""
