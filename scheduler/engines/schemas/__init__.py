"""JSON schemas for generated text: their grammars, and a trial of each before it is used."""
