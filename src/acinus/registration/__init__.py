"""Registration of serial sections.

The fixed slide is the H&E, and the moving slide is aligned to it. Transforms map fixed coordinates to moving
coordinates. Matching is done at the registration resolution, about 8 µm per pixel.
"""
