"""The networks, as plain torch modules.

Every network takes float RGB images from 0 to 255, of shape (batch, 3, height, width), and
normalizes them itself. Module attribute names are the tensor keys of stored models.
"""
