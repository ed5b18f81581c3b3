"""What is kept between runs, and the temporary copies that stand in for it."""
