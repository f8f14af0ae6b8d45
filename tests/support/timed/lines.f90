! A program that times its own lines. Usage: lines SECONDS. It prints "line N: PERCENT" for each.
module fields
  implicit none
  real(8) :: a(300, 300), b(300, 300), c(300, 300), spent(40) = 0, last
contains
  real(8) function now()
    integer(8) :: count, rate
    call system_clock(count, rate)
    now = real(count, 8) / rate
  end function
  subroutine lap(line)
    integer :: line
    spent(line) = spent(line) + now() - last
    last = now()
  end subroutine
  subroutine advance()
    integer :: i
    do i = 1, 10; call random_number(a); end do
    call lap(18)
    do i = 1, 12; b = exp(a + i) + sin(b); end do
    call lap(20)
    do i = 1, 5; c = matmul(a, b); end do
    call lap(22)
    do i = 1, 120; c = c * 0.5d0 + sqrt(a + i); end do
    call lap(24)
  end subroutine
end module

program lines
  use fields
  implicit none
  character(20) :: word
  real(8) :: began, seconds
  integer :: line
  call get_command_argument(1, word)
  read (word, *) seconds
  began = now()
  last = began
  do while (now() - began < seconds)
    call advance()
  end do
  do line = 1, size(spent)
    if (spent(line) > 0) print '(a, i0, a, f0.1)', 'line ', line, ': ', 100 * spent(line) / sum(spent)
  end do
  if (sum(c) < 0) print *, c
end program
