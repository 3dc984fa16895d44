name: blackjack
naturals: ignore # or win
