"""Running a trained model: masks, scores and pictures."""
