name: blackjack_cards
