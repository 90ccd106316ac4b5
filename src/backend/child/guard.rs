//! A process between ours and a child's, which ends the child's whole family when either goes.
//!
//! Only another process can do this after a SIGKILL. It is a fork that never calls `exec`, so all
//! here is async-signal-safe: system calls, and no allocation or lock.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};

use libc::{c_int, pid_t};

/// Makes `command` start the guard, whose child is the program. The guard acts when the other end
/// of `lifeline` closes, and exits with the program's status, or with 128 plus its signal.
pub fn install(command: &mut Command, lifeline: UnixStream) {
    // In a group of its own, the guard survives the Ctrl-C that ends us.
    command.process_group(0);
    // SAFETY: the closure and all that it calls are async-signal-safe. The process has one thread.
    unsafe {
        command.pre_exec(move || {
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            match libc::fork() {
                -1 => Err(std::io::Error::last_os_error()),
                0 => {
                    #[cfg(target_os = "linux")]
                    libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                    libc::setpgid(0, 0);
                    Ok(())
                }
                program => {
                    keep_only(lifeline.as_raw_fd());
                    let status = watch(program);
                    end_family(program);
                    libc::_exit(status)
                }
            }
        });
    }
}

/// Closes every file but `lifeline`, which becomes file 0, so that no pipe is held open.
fn keep_only(lifeline: c_int) {
    // SAFETY: the guard never returns to the code that owns these files, and the name is a C string.
    unsafe {
        libc::dup2(lifeline, 0);
        #[cfg(target_os = "linux")]
        {
            // Under our name, `pkill fpaudit` would end the guard before it could act.
            libc::prctl(libc::PR_SET_NAME, c"child-guard".as_ptr());
            if libc::syscall(libc::SYS_close_range, 1, c_int::MAX, 0) == 0 {
                return;
            }
        }
        for file in 1..libc::sysconf(libc::_SC_OPEN_MAX).clamp(1 << 10, 1 << 16) {
            libc::close(file as c_int);
        }
    }
}

/// Waits until the program ends or the lifeline closes, and gives the status to exit with.
fn watch(program: pid_t) -> c_int {
    extern "C" fn wake(_: c_int) {}
    // SAFETY: each pointer is to a local of the right type, for which all zeros is a valid value.
    unsafe {
        let [mut all, mut all_but_child]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigfillset(&mut all_but_child);
        libc::sigdelset(&mut all_but_child, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_SETMASK, &all, null_mut());
        libc::signal(libc::SIGCHLD, wake as extern "C" fn(c_int) as libc::sighandler_t);
        let mut status = 0;
        while libc::waitpid(program, &mut status, libc::WNOHANG) != program {
            let mut files: libc::fd_set = std::mem::zeroed();
            libc::FD_SET(0, &mut files);
            if libc::pselect(1, &mut files, null_mut(), null_mut(), null(), &all_but_child) > 0 {
                libc::kill(program, libc::SIGKILL);
                return 128 + libc::SIGKILL;
            }
        }
        match libc::WIFSIGNALED(status) {
            true => 128 + libc::WTERMSIG(status),
            false => libc::WEXITSTATUS(status),
        }
    }
}

/// Ends the program's group. On Linux, those that left the group become the guard's own children
/// as their parents die, and are ended in turn.
fn end_family(program: pid_t) {
    // SAFETY: the path is a C string, and `read` is given the length of its buffer.
    unsafe {
        libc::kill(-program, libc::SIGKILL);
        loop {
            let mut list = [0u8; 4096];
            let file = libc::open(c"/proc/thread-self/children".as_ptr(), libc::O_RDONLY);
            let length = libc::read(file, list.as_mut_ptr().cast(), list.len()).max(0) as usize;
            libc::close(file);
            let (mut child, mut ended) = (0, false);
            for &byte in &list[..length] {
                if byte.is_ascii_digit() {
                    child = child * 10 + pid_t::from(byte - b'0');
                } else if child > 0 {
                    ended |= libc::kill(std::mem::take(&mut child), libc::SIGKILL) == 0;
                }
            }
            let whom = if ended { -1 } else { -program };
            if libc::waitpid(whom, null_mut(), 0) < 0 {
                return;
            }
        }
    }
}
