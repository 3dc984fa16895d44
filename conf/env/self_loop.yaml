name: self_loop
