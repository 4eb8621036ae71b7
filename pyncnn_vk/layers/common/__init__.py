"""What several layers share. No layer is defined here."""
