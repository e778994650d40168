"""A reference implementation of T-GSR's section 2.3.2, written directly from the paper."""

import cv2
import numpy as np


def compute_reference_masks(rgb):
    """Return the image of each step, keyed as in `BrowningMasks.render_steps`."""
    bgr = np.ascontiguousarray(rgb[..., ::-1])
    clahe = cv2.createCLAHE(2.0, (8, 8))
    a, b = (clahe.apply(channel) for channel in cv2.split(cv2.cvtColor(bgr, cv2.COLOR_BGR2LAB))[1:])
    lab = cv2.threshold(a, 130, 255, 0)[1] & cv2.threshold(b, 120, 255, 0)[1]
    hsv = cv2.inRange(cv2.cvtColor(bgr, cv2.COLOR_BGR2HSV), (10, 50, 50), (30, 255, 255))
    smoothed = lab & hsv
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    for operation in (cv2.MORPH_CLOSE, cv2.MORPH_OPEN):
        smoothed = cv2.morphologyEx(smoothed, operation, kernel)
    cleaned = np.zeros_like(smoothed)
    for contour in cv2.findContours(smoothed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        if cv2.contourArea(contour) >= 100:
            cv2.drawContours(cleaned, [contour], 0, 255, -1)
    highlighted = np.where(cleaned[..., None] > 0, np.uint8([255, 0, 0]), rgb)
    return {
        "lab": lab,
        "hsv": hsv,
        "fused": lab & hsv,
        "cleaned": cleaned,
        "highlighted": highlighted,
    }
