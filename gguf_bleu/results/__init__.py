"""From runs or plain translations to scores, comparisons and a verdict."""
