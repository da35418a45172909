"""Datasets: their layouts, their files, and the crops that training draws from them."""
