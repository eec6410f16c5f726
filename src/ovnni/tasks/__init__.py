"""What differs between classifying images and segmenting them."""
