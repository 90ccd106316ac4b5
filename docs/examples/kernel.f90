! A matrix product in f64 for fpaudit's `command` backend, with `raw = true`.
program kernel
  implicit none
  character(4096) :: folder
  integer :: unit
  call get_command_argument(command_argument_count(), folder)
  open (newunit=unit, file=trim(folder)//'/result.bin', access='stream')
  write (unit) transpose(matmul(load('a'), load('b'))) ! Put your own kernel here.
  close (unit)
contains
  function load(name) result(x)
    character(*), intent(in) :: name
    double precision, allocatable :: x(:, :)
    integer :: lengths, elements, rows, columns, i
    open (newunit=lengths, file=trim(folder)//'/'//name//'.shape', status='old')
    open (newunit=elements, file=trim(folder)//'/'//name//'.bin', status='old', access='stream')
    read (lengths, *) rows, columns
    allocate (x(rows, columns))
    read (elements) (x(i, :), i=1, rows) ! The files are in row-major order.
  end function
end program
