; Four threads, two of each kind, build trees into one old vector, and fail now and then. Prints 102400.

(define tree (lambda (depth)
  (if (= depth 0) 1 (cons (tree (- depth 1)) (tree (- depth 1))))))
(define leaves (lambda (node)
  (if (= node 1) 1 (+ (leaves (car node)) (leaves (cdr node))))))

(define shelf (vector 4))
(collect 2)

; Each round fails twice: from deep in the evaluator, and from inside a blocking call.
(define work (lambda (place rounds total)
  (if (= rounds 0) total
    (begin
      (try (cons (put shelf place (tree 10)) (error 'on-purpose)) nil)
      (try (cons (tree 4) (sleep -1)) nil)
      (vector 12000)
      (work place (- rounds 1) (+ total (leaves (get shelf place))))))))

(define worker (lambda (place precise)
  (spawn (lambda () (work place 25 0)) precise)))
(define sum (lambda (a b c d)
  (+ (+ (join a) (join b)) (+ (join c) (join d)))))

(print (sum (worker 0 true) (worker 1 nil) (worker 2 true) (worker 3 nil)))
