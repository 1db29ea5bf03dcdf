"""English and Chinese grammar: modality, actions, literals and function words."""
